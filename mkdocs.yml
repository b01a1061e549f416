site_name: rotdet
site_description: Rotated object detection in JAX and Flax
theme: readthedocs
nav:
  - Getting started: index.md
  - Your data: data.md
  - Label formats: formats.md
  - Images: images.md
  - Maps: maps.md
  - The labelling loop: labelling.md
  - Training: training.md
  - Heading: heading.md
  - Upright labels: upright.md
  - Pods and GPUs: pods.md
  - Scores: scores.md
  - Predicting: predicting.md
  - Video: video.md
  - Export: export.md
  - Boxes and conventions: geometry.md
  - Losses: losses.md
  - Detectors: detectors.md
  - Experiments: experiments.md
  - Published rows: published.md
  - From mmrotate or Ultralytics: switching.md
  - Benchmarks: benchmarks.md
  - API: api.md
  - Architecture: architecture.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
