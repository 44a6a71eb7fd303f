name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: 1.95.0
defaults:
  run:
    shell: bash
jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Linux archives are built on Debian 12, which sets the oldest glibc that they run on.
          - { target: linux-cpu, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: linux-cuda, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: windows-cpu, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: linux-vulkan, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: windows-vulkan, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: windows-cuda, os: windows-2022, image: "" }
          - { target: linux-wheel, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
          - { target: windows-wheel, os: ubuntu-24.04, image: "rust:1.95.0-bookworm" }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN"
      - if: runner.os == 'Linux' && startsWith(matrix.target, 'windows')
        run: rustup target add x86_64-pc-windows-gnu
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39
        with:
          init-shell: none
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@0b201ec74fa43914dc39ae48a89fd1d8cb592756 # v1.13.0
      - if: runner.os == 'Linux'
        run: ci/package ${{ matrix.target }} dist
      # Not from bash, whose own `link` would hide MSVC's.
      - if: runner.os == 'Windows'
        shell: pwsh
        run: python -m release.package ${{ matrix.target }} dist
        env:
          PYTHONPATH: ci
          PYTHONDONTWRITEBYTECODE: "1"
          EXPERT_ARENA_CACHE: C:\ea
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.target }}
          path: dist/expert?arena-*
          compression-level: 0
  draft:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          merge-multiple: true
      - run: sha256sum expert?arena-* >SHA256SUMS
      - uses: actions/attest-build-provenance@977bb373ede98d70efdf65b84cb5f73e068dcc2a # v3.0.0
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes expert?arena-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
