# Page paths start from nbs/. Build with: nbdev-proc-nbs && quarto render _proc
project:
  type: website
  output-dir: _docs

website:
  title: fgvc-nb
  sidebar:
    style: docked
    search: true
    contents:
      - index.ipynb
      - section: Lessons
        contents: lessons/*
      - section: Experiments
        contents: experiments/*
      - section: Manual
        contents: manual/*
      - section: Library
        contents: library/*

format:
  html:
    toc: true
    html-math-method: mathml
