name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: 1.95.0
defaults:
  run:
    shell: bash
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, command: .ci/run }
          - { os: ubuntu-24.04, command: ci/cross-check }
          - { os: macos-15, command: ci/test --library }
          - { os: windows-2022, command: ci/test --library }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --component clippy,rustfmt
      - if: matrix.command == 'ci/cross-check'
        run: rustup target add x86_64-pc-windows-gnu aarch64-apple-darwin
      - run: ${{ matrix.command }}
