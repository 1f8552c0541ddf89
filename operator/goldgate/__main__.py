from goldgate.cli.app import program

program()
