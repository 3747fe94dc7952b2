from fusewright.cli.main import main

main()
