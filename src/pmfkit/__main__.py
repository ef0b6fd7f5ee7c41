from pmfkit.cli import main

main()
