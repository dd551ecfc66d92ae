"""Download, verify and unpack iNaturalist 2017 (Van Horn et al.): 5,089 species, 199 GB."""

from fgvc_nb.cli import main

if __name__ == "__main__":
    main(["download", "inat2017"])
