# conda supplies Python, and pip the same versions as in constraints.txt.
# After creating it, add the package itself: pip install --no-deps .
name: aligned-probing
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - accelerate==1.16.0
      - bitsandbytes==0.50.2
      - charset-normalizer==3.5.3
      - fastexcel==0.22.0
      - filelock==4.7.0
      - huggingface-hub==2.8.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - peft==0.22.0
      - polars==2.2.0
      - psutil==7.2.2
      - py3langid==0.4.0
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - regex==2026.12.23
      - requests==2.34.2
      - rich==15.0.0
      - safetensors==0.8.0
      - scipy==1.17.1
      - snakemake==9.27.2
      - snakemake-executor-plugin-cluster-generic==1.0.9
      - snakemake-executor-plugin-slurm==2.8.0
      - torch==2.13.0
      - transformers==5.27.1
