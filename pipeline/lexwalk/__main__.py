from lexwalk.cli.main import run

run()
