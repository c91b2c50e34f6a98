"""Keys that are a vendor's prefix and then a random part.

Most of these prefixes and lengths are facts from the rules of gitleaks (github.com/gitleaks/gitleaks, MIT).
The length is the least that is taken for a key. Where a prefix is unmistakable it is below the real one.
"""

ALNUM = "A-Za-z0-9"
HEX = "0-9a-fA-F"
URL_SAFE = "A-Za-z0-9_-"
DOTTED = "A-Za-z0-9_.-"
BASE64 = "A-Za-z0-9+/=_-"

_TABLE = (
    (
        ALNUM,
        16,
        "shpat_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_ sm_aat_ sm_pat_ sm_sat_ sk_prod_ rk_prod_",
    ),
    (ALNUM, 20, "lin_api_ lin_oauth_ dop_v1_ doo_v1_ dor_v1_ sntryu_ rubygems_ rdme_ CLOJARS_ LTAI"),
    (ALNUM, 20, "s-s4t2ud- s-s4t2af- AGE-SECRET-KEY-1 dp.pt. dp.sa. dp.ct."),
    (ALNUM, 24, "npm_ ntn_ pnu_ api_org_ p8e-"),
    (ALNUM, 50, "EZAK EZTK AKCp"),
    (ALNUM, 100, "EAAM EAAC"),
    (HEX, 32, "dapi pul- sbp_"),
    (URL_SAFE, 10, "xapp- xoxc- xoxd- xoxo- FLWSECK_TEST- FLWSECK-"),
    (URL_SAFE, 16, "glcbt- gldt- glffct- glft- glimt- glagent- gloas- glptt- glrt- glsoat- GR1348941"),
    (URL_SAFE, 20, "sq0atp- sq0csp- duffel_test_ duffel_live_ xkeysib- PMAK- HRKU- glsa_ fio-u- pypi-AgE"),
    (URL_SAFE, 20, "dckr_pat_ sb_secret_ lsv2_pt_ lsv2_sk_ tvly- nvapi- GOCSPX- figd_"),
    (URL_SAFE, 40, "fo1_ sgp_ tk-us- sha256~ hvs. hvb. atlasv1."),
    (URL_SAFE, 60, "EAAA"),
    (DOTTED, 24, "pscale_tkn_ pscale_oauth_ pscale_pw_ dt0c01. dp.st."),
    (BASE64, 32, "glc_ sntrys_ ops_eyJ bedrock-api-key- ATATT3"),
    (BASE64, 100, "fm1a_ fm1r_ fm2_ ABSK"),
)

# Each prefix's alphabet and length.
PREFIXES = {prefix: (alphabet, length) for alphabet, length, names in _TABLE for prefix in names.split()}
