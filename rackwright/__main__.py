from rackwright.cli import main

main()
