# `mkdocs build --strict`, with the `docs` extra. website/hooks.py gathers the pages.
site_name: refc
site_description: An ML compiler and runtime in pure Python
docs_dir: website/static
site_dir: build/site
use_directory_urls: false
hooks: [website/hooks.py]
watch: [README.md, docs, spec]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.top, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra_css: [style.css]

plugins:
  - search:
      separator: '[\s\-.,:()\[\]"`/@]+'

markdown_extensions:
  - attr_list
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tabbed:
      alternate_style: true

validation:
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn
