site_name: rerm
site_description: Proofs, attacks and robust linear models from a threat declared in CVXPY
# The built pages then open from disk, with no server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the web; Pygments colours the code instead
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [docs/signatures.py]
            show_labels: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            merge_init_into_class: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - choosing.md
  - plots.md
  - Threats:
      - sets.md
      - table-threats.md
      - cookbook.md
      - nonconvex-sets.md
      - black-box-sets.md
  - Certifying:
      - verdicts.md
      - models.md
      - tables.md
      - cheapest-change.md
      - claims.md
      - certificates.md
      - report.md
      - vnnlib.md
  - Training:
      - separators.md
      - training.md
      - label-noise.md
  - Running:
      - command-line.md
      - data-files.md
      - scale.md
      - performance.md
  - Reference:
      - paper.md
      - reference.md
      - architecture.md
