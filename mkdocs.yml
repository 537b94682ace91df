site_name: opsmith
site_description: Fast, exact and repeatable operators that select, index, scan and mask tensors
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk, with no server
strict: true
hooks: [tools/manual.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

not_in_nav: /examples/
exclude_docs: "*.toml"

nav:
  - Home: index.md
  - getting-started.md
  - Using opsmith:
      - operators.md
      - reference.md
      - names.md
      - pytorch.md
      - own-operators.md
      - plans.md
      - bundles.md
      - graphs.md
  - Evidence:
      - performance.md
      - reliability.md
  - Inside:
      - architecture.md
      - adding-an-operator.md
      - cpu.md
      - gpu.md
  - CHANGELOG.md

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
