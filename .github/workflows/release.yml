# A tag such as v0.1.0 builds the binaries, the C libraries and the Python packages, runs a prompt with
# each, and attaches them to a release. Started by hand, it does all but the release.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  MODEL: tests/fixtures/llama/model.gguf
  PYTHONUTF8: "1"

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup update stable --no-self-update && rustup default stable
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps -p reprise
      - run: pipx run maturin sdist --out dist
      - name: Run a prompt with the source package
        run: |
          python -m pip install dist/*.tar.gz
          python tools/smoke.py "$MODEL"
          reprise run "$MODEL" Hello --temperature 0 --max-tokens 16
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest runners, since a binary needs the glibc that built it.
          - { platform: linux-x86_64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: macos-arm64, runner: macos-15 }
          - { platform: windows-x86_64, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: reprise-${{ github.ref_type == 'tag' && github.ref_name || 'snapshot' }}-${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update && rustup default stable
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Build the binary and the C library
        run: |
          cargo install --locked --no-track --path crates/reprise-cli --root "$NAME"
          tools/build_c_library "$NAME"
          cp README.md LICENSE-* "$NAME"
      - name: Run a prompt with the binary
        run: |
          "$NAME/bin/reprise" run "$MODEL" Hello --temperature 0 --max-tokens 16 >answer
          test -s answer
      - name: Run a prompt with both C libraries
        if: runner.os != 'Windows'
        run: |
          example=(crates/reprise-c/examples/chat.c -I "$NAME/include")
          system=(-lm -lpthread -ldl)
          if [ "$RUNNER_OS" = macOS ]; then
            system=(-framework CoreFoundation -framework IOKit -framework Security)
          fi
          cc "${example[@]}" -L "$NAME/lib" -lreprise -Wl,-rpath,"$PWD/$NAME/lib" -o chat-shared
          cc "${example[@]}" "$NAME/lib/libreprise.a" "${system[@]}" -o chat-static
          ./chat-shared "$MODEL" >shared
          ./chat-static "$MODEL" | cmp shared -
      - name: Run a prompt with the DLL
        if: runner.os == 'Windows'
        run: |
          clang crates/reprise-c/examples/chat.c -I "$NAME/include" "$NAME/lib/libreprise.dll.lib" -o chat.exe
          PATH="$PWD/$NAME/lib:$PATH" ./chat.exe "$MODEL"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist --target-dir target/wheel
          manylinux: "2_28"
      - name: Run a prompt with the wheel, and with its command
        run: |
          python -m pip install dist/*.whl
          python tools/smoke.py "$MODEL"
          reprise run "$MODEL" Hello --temperature 0 --max-tokens 16 | cmp answer -

      - name: Pack
        run: |
          mkdir packed
          cp dist/*.whl packed
          if [ "$RUNNER_OS" = Windows ]; then
            7z a "packed/$NAME.zip" "$NAME"
          else
            tar -czf "packed/$NAME.tar.gz" "$NAME"
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: packed

  release:
    if: github.event_name == 'push'
    needs: [source, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Attach the files and their checksums
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- reprise-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- reprise-* SHA256SUMS
