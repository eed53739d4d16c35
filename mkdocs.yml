site_name: rerm
site_description: Proofs, attacks and robust linear models from a threat declared in CVXPY
exclude_docs: /hooks/
watch: [examples]

theme:
  name: material
  font: false  # they would be fetched from the web
  icon: {logo: material/vector-line}
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - search.highlight
extra_css: [manual.css]

hooks:
  - docs/hooks/scripts.py
  - docs/hooks/outputs.py
  - docs/hooks/offline.py

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      # A name such as rerm.certify_model is then found by any of its parts.
      separator: '[\s\-_.,:=()\[\]"/]+'
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [docs/hooks/signatures.py]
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
  - install.md
  - Course:
      - course/index.md
      - course/01_erm.md
      - course/02_oracles.md
      - course/03_ellipsoid.md
      - course/04_rerm.md
      - course/05_necessity.md
      - course/06_label_noise.md
  - Case studies:
      - studies/credit_scorecard.md
      - studies/spam_filter.md
      - studies/auditing_claims.md
  - How-to guides:
      - how-to/declare.md
      - how-to/certify.md
      - how-to/audit.md
      - how-to/train.md
      - how-to/scale.md
  - Explanations:
      - explanation/verdicts.md
      - explanation/training.md
      - explanation/paper.md
      - explanation/architecture.md
  - Reference:
      - reference/threats.md
      - reference/models.md
      - reference/results.md
      - reference/command-line.md
      - reference/file-formats.md
      - performance.md
      - reference/glossary.md
      - reference/api.md
