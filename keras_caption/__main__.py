import sys

from keras_caption.cli.main import main

sys.exit(main())
