"""The cluster models. The rest of the package knows them only as a `base.Family`.

    Centers                     k-means and trimmed k-means          centers.py
        Directions              the same, by the cosine              directions.py
    Gaussian                    TCLUST, and its constrained M-step   gaussian.py
        Matrices                shapes held as p × p matrices        matrices.py
            FullCovariance                                           full.py
            TiedCovariance                                           tied.py
        Factors                 a diagonal plus a few factors        factors.py
            DiagonalCovariance, SphericalCovariance                  diagonal.py
            LowRankCovariance                                        lowrank.py
    Mixed                       any of these, with categories        mixed.py

These classes hold statistics only. `costs.py` estimates what their steps cost, and `stored.py`
turns their models into named arrays and back. `covariance.py` says how to add a covariance.
"""
