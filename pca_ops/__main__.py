from pca_ops.cli import main

main()
