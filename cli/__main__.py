from equipoise.cli.start import main

main()
