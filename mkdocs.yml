site_name: Equipoise
site_dir: build/site
use_directory_urls: false
hooks: [scripts/site_pages.py]
extra_css: [site.css]

theme:
  name: material
  font: false  # The theme would fetch its fonts from another host.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on a git host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Start:
      - guide/install.md
      - guide/first-study.md
      - guide/pilot.md
      - guide/report.md
      - guide/words.md
  - Guides:
      - guide/switch-models.md
      - guide/best-prompt.md
      - guide/pull-requests.md
      - guide/application.md
      - guide/agents.md
      - guide/judges.md
      - guide/drift.md
      - guide/stopped-runs.md
      - guide/commands.md
      - guide/other-tools.md
  - Look up:
      - generated/study-keys.md
      - generated/commands.md
      - generated/python.md
      - generated/results.md
      - generated/environment.md
  - Design:
      - reference/study-file.md
      - reference/prompts.md
      - reference/applications.md
      - reference/agents.md
      - reference/existing-replies.md
      - reference/contracts.md
      - reference/treatment.md
      - reference/freeze.md
  - Run:
      - reference/dispatch.md
      - reference/providers.md
      - reference/reuse.md
      - reference/batches.md
      - reference/prefect.md
      - reference/monitor.md
      - reference/notebooks.md
      - reference/files.md
  - Results:
      - reference/scoring.md
      - reference/measures.md
      - reference/judges.md
      - reference/statistics.md
      - reference/decisions.md
      - reference/verification.md
      - reference/compare.md
  - Ready studies:
      - reference/adapters/prompt.md
      - reference/adapters/text-arms.md
      - reference/adapters/chess.md
      - reference/adapters/rerolls.md
      - reference/adapters/pipeline.md
      - reference/adapters/lora-gate.md
      - reference/writing-an-adapter.md
  - Project:
      - reference/tested.md
      - reference/performance.md
      - reference/architecture.md
      - contributing.md
      - changelog.md
