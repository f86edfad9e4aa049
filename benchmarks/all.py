"""Every benchmark in one run. Keep the machine idle meanwhile."""

import subprocess
import sys
from pathlib import Path

import generation
import probes
import ridge
import uneven
from harness import GPU

if __name__ == "__main__":
    if GPU:  # these need no download, and no package but torch, transformers and numpy
        generation.compare(generation.RANDOM_7B, 400, 40)
        uneven.compare(generation.RANDOM_8B, 8192)
        probes.compare(probes.PAPER)
        ridge.at_the_papers_size()
    else:
        import edits
        import monitors
        import scaling
        import scoring
        import store

        for source in generation.SMALL:
            generation.compare(source, generation.PROMPTS, 8)
        uneven.compare(generation.SMALL[1], 512)
        # As a script, or each engine's process would import this file, and torch's OpenMP with it.
        subprocess.run([sys.executable, Path(__file__).with_name("peers.py")], check=True)
        edits.speed()
        monitors.speed()
        monitors.memory()
        probes.compare(probes.SMALL)
        ridge.compare_all()
        scoring.compare()
        scaling.compare()
        store.compare()
