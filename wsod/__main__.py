from wsod.cli import main

raise SystemExit(main())
