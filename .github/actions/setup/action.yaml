name: Set up
description: Installs Go, and micromamba so that tools/find need not compile what it fetches.
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: "1.26"
        check-latest: true
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
