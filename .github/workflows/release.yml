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
  cuda-dll:
    runs-on: windows-2022
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39
        with:
          init-shell: none
      - uses: ilammy/msvc-dev-cmd@0b201ec74fa43914dc39ae48a89fd1d8cb592756 # v1.13.0
      # Not from bash, whose own `link` would hide MSVC's.
      - shell: pwsh
        run: python -m release.cuda_dll cuda-dll
        env:
          PYTHONPATH: ci
          EXPERT_ARENA_CACHE: C:\ea
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: cuda-dll
          path: cuda-dll/
  package:
    needs: cuda-dll
    # Without that file, only windows-cuda fails.
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        # A wheel's target also writes the CPU archive that it is made from.
        target: [linux-wheel, linux-cuda, linux-vulkan, windows-wheel, windows-cuda, windows-vulkan]
    runs-on: ubuntu-24.04
    # Debian 12 sets the oldest glibc that the Linux archives run on.
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN"
      - if: startsWith(matrix.target, 'windows')
        run: rustup target add x86_64-pc-windows-gnu
      - uses: mamba-org/setup-micromamba@f457c30a868e4760d3a6fcea5f25dc655b8edf39
        with:
          init-shell: none
      - if: matrix.target != 'windows-cuda'
        run: ci/package ${{ matrix.target }} dist
      - if: matrix.target == 'windows-cuda'
        uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: cuda-dll
          path: target/cuda-dll
      - if: matrix.target == 'windows-cuda'
        run: ci/package windows-cuda dist --cuda-dll target/cuda-dll/ggml-cuda.dll
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: archive-${{ matrix.target }}
          path: dist/expert?arena-*
          compression-level: 0
  image:
    needs: package
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { kind: cpu, target: linux-wheel }
          - { kind: cuda, target: linux-cuda }
    runs-on: ubuntu-24.04
    env:
      KIND: ${{ matrix.kind }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: archive-${{ matrix.target }}
          path: dist
      - run: |
          name=$(basename dist/expert-arena-*.tar.gz .tar.gz)
          tar -xzf "dist/$name.tar.gz" -C dist
          docker build -t "expert-arena:$KIND" -f "docker/$KIND.Dockerfile" "dist/$name"
          docker run --rm --entrypoint llama-server "expert-arena:$KIND" --version
          docker save "expert-arena:$KIND" | gzip >"$name-image.tar.gz"
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: archive-${{ matrix.kind }}-image
          path: expert-arena-*-image.tar.gz
          compression-level: 0
  draft:
    needs: [package, image]
    # The draft has every archive that passed its gates.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: archive-*
          merge-multiple: true
      - run: sha256sum expert?arena-* >SHA256SUMS
      - uses: actions/attest-build-provenance@977bb373ede98d70efdf65b84cb5f73e068dcc2a # v3.0.0
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes expert?arena-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
