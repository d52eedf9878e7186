from surgewatch.cli import main

main()
