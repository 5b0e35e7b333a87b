from rewardline.cli import main

main()
