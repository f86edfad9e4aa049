rule download:
    """Fetch every model and data set that `everything` needs, so that the rest works offline."""
    log:
        PATHS.log("download"),
    localrule: True
    conda:
        ENVIRONMENT
    script:
        "../scripts/download.py"
