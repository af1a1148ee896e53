site_name: vfl
site_description: Federated learning for organisations that may not pool their data
use_directory_urls: false  # so that the site also opens from a folder
strict: true
hooks: [docs/repository_files.py]

theme:
  name: readthedocs

markdown_extensions:
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Contents: docs/README.md
  - Tutorial: docs/tutorial.md
  - How-to guides:
      - docs/how-to/tables.md
      - docs/how-to/trees.md
      - docs/how-to/linear.md
      - docs/how-to/scorecards.md
      - docs/how-to/tuning.md
      - docs/how-to/horizontal.md
      - docs/how-to/evaluation.md
      - docs/how-to/serving.md
      - docs/how-to/python.md
      - docs/how-to/deployment.md
      - docs/how-to/agent.md
      - docs/how-to/from-xgboost.md
      - docs/how-to/migrating.md
  - Explanations:
      - Security: docs/security.md
      - docs/partners.md
      - docs/protocols.md
      - docs/architecture.md
      - docs/performance.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/parameters.md
      - docs/reference/settings.md
      - docs/reference/python.md
      - docs/reference/messages.md
      - docs/reference/job-and-policy.md
      - docs/reference/tables.md
      - docs/reference/formats.md
      - docs/reference/http.md
      - docs/reference/platforms.md
      - docs/reference/glossary.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - benchmarks/peers/README.md
