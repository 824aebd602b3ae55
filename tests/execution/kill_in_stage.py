"""Runs a command, and kills it once COUNT directories that match PATTERN have a manifest.

Usage: kill_in_stage.py PATTERN COUNT LAYOUT_JSON ARGUMENTS...
"""

import itertools
import json
import re
import sys

import dask.config
import psutil

from lexwalk.cli.main import main
from lexwalk.store.directory import Directory

pattern, manifest_count, layout_json, *arguments = sys.argv[1:]
write_manifest, match_counter = Directory.write_manifest, itertools.count(1)


def write_manifest_and_kill(directory, manifest):
    write_manifest(directory, manifest)
    if re.search(pattern, directory.path.as_posix()) and next(match_counter) == int(manifest_count):
        psutil.Process().kill()
    return manifest


Directory.write_manifest = write_manifest_and_kill
dask.config.set({"lexwalk.layout": json.loads(layout_json), "lexwalk.checkpoint-seconds": 0})
sys.exit(main(arguments))
