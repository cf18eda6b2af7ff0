from opbake.cli import main

main()
