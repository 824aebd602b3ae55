name: lexwalk
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - aiohttp>=3.9
  - backports.zstd>=1.0
  - bokeh>=3.1
  - cloudpickle>=3
  - dask-core>=2026.1
  - dask-ml>=2025.1
  - distributed>=2026.1
  - fsspec>=2025.2
  - google-crc32c>=1.7
  - ijson>=3.4
  - jinja2>=3.1
  - matplotlib-base>=3.9
  - msgspec>=0.19
  - numba>=0.62
  - numpy>=2.0
  - platformdirs>=4
  - pooch>=1.8
  - psutil>=6.0
  - pyarrow>=17
  - pyyaml>=6
  - regex>=2024.4
  - rich>=13.7
  - scikit-learn>=1.7.1
  - scipy>=1.13
  - tenacity>=9
  - threadpoolctl>=3.7
  - zarr>=3.1.1
  - pip
  # It adds the libraries that are not listed above.
  - pip:
      - --editable .
