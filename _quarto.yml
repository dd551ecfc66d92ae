# `make docs` builds the site. Each notebook in nbs/ becomes the .qmd page of the same path.
project:
  type: website
  output-dir: ../_docs

website:
  title: fgvc-nb
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 1
    contents:
      - text: The tour
        href: index.qmd
      - section: Lessons
        contents: lessons/*.qmd
      - text: Which claims hold
        href: manual/claims.qmd
      - section: Experiments
        contents: experiments/*.qmd
      - section: Manual
        contents:
          - manual/curator.qmd
          - manual/own_data.qmd
          - manual/configuration.qmd
          - manual/run_folder.qmd
          - manual/experiments.qmd
          - manual/clusters.qmd
          - manual/results.qmd
          - manual/speed.qmd
          - manual/glossary.qmd
          - manual/equations.qmd
      - section: For instructors
        contents:
          - manual/teaching.qmd
          - teaching/syllabus.qmd
          - teaching/projects.qmd
          - text: Slides
            href: teaching/slides.qmd
      - section: Reference
        contents: reference/*.qmd

format:
  html:
    toc: true
    css: site.css
    code-overflow: wrap
    highlight-style: a11y
    html-math-method: mathml # browsers draw it themselves, with no script to fetch
    html-table-processing: none
    grid:
      body-width: 950px
      margin-width: 200px
