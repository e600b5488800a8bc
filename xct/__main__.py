from xct.cli import main

main()
