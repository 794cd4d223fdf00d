import shutil
import stat

from recipes import TLS, environment, make_certificates, run

ROLES = ("scheduler", "worker", "client")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_certificates_are_private_and_the_authority_keeps_no_key(tmp_path):
    certs = make_certificates(tmp_path / "new folder" / "certs")
    assert set(contents(certs)) == {"ca.pem"} | {
        role + end for role in ROLES for end in (".pem", ".key")
    }
    assert stat.S_IMODE(certs.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in certs.iterdir()} == {0o600}


def test_certificates_hold_for_their_own_cluster_only(tmp_path):
    ours = make_certificates(tmp_path / "ours")
    theirs = make_certificates(tmp_path / "theirs")
    verify = ["openssl", "verify", "-CAfile", ours / "ca.pem"]
    for role in ROLES:
        assert run([*verify, ours / f"{role}.pem"]).returncode == 0
        assert run([*verify, theirs / f"{role}.pem"]).returncode != 0


def test_certificates_are_never_overwritten(tmp_path):
    certs = make_certificates(tmp_path / "certs")
    before = contents(certs)
    again = run([TLS / "make-certificates.sh"], env=environment(certs))
    assert again.returncode == 1
    assert "exists" in again.stderr
    assert contents(certs) == before


def test_a_failure_leaves_no_folder_to_block_the_next_try(tmp_path):
    (tmp_path / "openssl").symlink_to(shutil.which("false"))
    variables = environment(tmp_path / "certs")
    variables["PATH"] = f"{tmp_path}:{variables['PATH']}"
    assert run([TLS / "make-certificates.sh"], env=variables).returncode != 0
    assert not (tmp_path / "certs").exists()
