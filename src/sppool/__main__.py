from sppool._cli import main

main()
