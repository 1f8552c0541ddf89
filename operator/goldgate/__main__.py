from goldgate.cli.app import main

main()
