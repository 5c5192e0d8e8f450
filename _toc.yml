format: jb-book
root: book/index
parts:
  - caption: Academy
    numbered: 1
    chapters:
      - file: book/academy/01_learning_path
      - file: book/academy/02_naive
      - file: book/academy/03_tiled
      - file: book/academy/04_register_tiling
      - file: book/academy/05_bank_conflicts
      - file: book/academy/06_double_buffer
      - file: book/academy/07_warp_tiling
      - file: book/academy/08_wmma
      - file: book/academy/09_diagnosis_loop
      - file: book/academy/10_playbook
  - caption: Above cuBLAS
    numbered: 1
    chapters:
      - file: book/academy/11_split
      - file: book/academy/12_mma
      - file: book/academy/13_hopper
  - caption: On your own
    numbered: 1
    chapters:
      - file: book/academy/14_beyond
      - file: book/academy/15_blank_file
  - caption: Today's kernels
    numbered: 1
    chapters:
      - file: book/academy/16_fewer_bits
      - file: book/academy/17_attention
  - caption: Method
    chapters:
      - file: book/method/benchmark_discipline
      - file: book/method/validation
      - file: book/method/performance_model
  - caption: Reference
    chapters:
      - file: book/reference/getting-started
      - file: book/reference/cpp
      - file: book/reference/glossary
      - file: book/reference/results
      - file: book/reference/own-kernels
      - file: book/reference/kernel-options
      - file: book/reference/sgemm
      - file: book/reference/platforms
      - file: book/reference/teachers
      - file: book/reference/memory-cheat-sheet
      - file: book/reference/interview-guide
      - file: book/reference/architecture
      - file: book/reference/simulator
      - file: book/reference/ptxsim
      - file: book/reference/api
      - file: book/reference/papers
      - file: book/reference/reading
