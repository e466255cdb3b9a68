site_name: ewa_pp
site_description: Anytime-valid inference in generalised linear models
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py*"
theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]
hooks: [docs/pages.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/declared.py]
            inherited_members: true
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^(snapshot|steering|steered_by|in_blocks|regions?|terms)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:  # docs/pages.py adds the notebooks, and the docstrings to the reference
  - Start: index.md
  - How to:
      - experiments.md
      - monitoring.md
      - families.md
      - tables.md
      - models.md
      - regret.md
      - bandits.md
  - What to expect:
      - guarantees.md
      - measurements.md
      - performance.md
      - theory.md
  - Notebooks: []
  - Reference:
      - cli.md
      - api.md
