from tempflax.cli import main

main()
