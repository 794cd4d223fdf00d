"""The English words of three letters or more that say nothing of a topic."""

_WORDS = """
    the this that these those any some all each every both either neither other others another such
    same own more most less least many much few several one two three
    you your yours she her hers him his its our ours they them their theirs who whom whose which
    what someone somebody something anyone anything everyone everything nothing itself himself
    herself oneself myself yourself themselves
    and but nor yet for because although though while whereas whether unless than then thus hence
    however when where why how there here
    about above across after against along among around before behind below between beyond down
    during from into like near off onto out over per since through throughout toward towards under
    until upon via with within without
    are was were been being has have had having does did doing done can cannot could may might must
    shall should will would get gets got use uses used using
    don doesn didn isn aren wasn weren hasn haven hadn couldn shouldn wouldn
    not also only just very too quite rather even still again ever never always often usually
    sometimes especially typically etc
"""

STOP_WORDS = frozenset(_WORDS.split())
