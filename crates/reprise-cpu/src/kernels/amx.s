// Adds some runs of two panels to the totals of 12 tokens. `MatrixUnit::add` names the operands.
//
// The matrix registers form two slots, so that one run is multiplied while the sums of the one before are scaled.

// Calls `action` for each token, with the registers of its two totals.
.macro each_token action, slot=0
    \action 0, zmm0, zmm1, \slot
    \action 1, zmm2, zmm3, \slot
    \action 2, zmm4, zmm5, \slot
    \action 3, zmm6, zmm7, \slot
    \action 4, zmm8, zmm9, \slot
    \action 5, zmm10, zmm11, \slot
    \action 6, zmm12, zmm13, \slot
    \action 7, zmm14, zmm15, \slot
    \action 8, zmm16, zmm17, \slot
    \action 9, zmm18, zmm19, \slot
    \action 10, zmm20, zmm21, \slot
    \action 11, zmm22, zmm23, \slot
.endm

.macro load_totals token, first, second, slot
    vmovups \first, [{totals} + \token * 128]
    vmovups \second, [{totals} + \token * 128 + 64]
.endm

.macro store_totals token, first, second, slot
    vmovups [{totals} + \token * 128], \first
    vmovups [{totals} + \token * 128 + 64], \second
.endm

// total += (sum * scale + offset) * the token's scale
.macro scale_sums token, first, second, slot
    vbroadcastss zmm28, dword ptr [{inputs} + \token * {INPUT} + {INPUT_SCALE}]
    vmovaps zmm29, [{sums} + \slot * 2 * {TILE} + \token * 64]
    vfmadd132ps zmm29, zmm25, zmm24
    vfmadd231ps \first, zmm29, zmm28
    vmovaps zmm29, [{sums} + (\slot * 2 + 1) * {TILE} + \token * 64]
    vfmadd132ps zmm29, zmm27, zmm26
    vfmadd231ps \second, zmm29, zmm28
.endm

// Starts the products of the run that comes so much later, if there is one. A stride of zero repeats a row.
.macro begin_run first, second, tokens, later
    cmp {left}, \later
    jbe 4f
    tileloadd \tokens, [{next_inputs} + {input_size}]
    tileloadd tmm6, [{run} + {row} + \later * 2 * {PANEL}]
    tileloadd \first, [{anchors} + {zero}]
    tdpbssd \first, \tokens, tmm6
    tileloadd tmm7, [{run} + {row} + (\later * 2 + 1) * {PANEL}]
    tileloadd \second, [{anchors} + {zero}]
    tdpbssd \second, \tokens, tmm7
    add {next_inputs}, {stride}
4:
.endm

// Takes a slot's sums, starts its next products, and adds the sums to the totals.
.macro finish_run first, second, tokens, slot
    tilestored [{sums} + {row} + \slot * 2 * {TILE}], \first
    tilestored [{sums} + {row} + (\slot * 2 + 1) * {TILE}], \second
    begin_run \first, \second, \tokens, 2
    // The cache fetches lines in pairs.
    prefetcht1 [{ahead}]
    prefetcht1 [{ahead} + 128]
    add {ahead}, {pace}
    vmovaps zmm24, [{run} + {SCALE}]
    vmovaps zmm25, [{run} + {OFFSET}]
    vmovaps zmm26, [{run} + {PANEL} + {SCALE}]
    vmovaps zmm27, [{run} + {PANEL} + {OFFSET}]
    each_token scale_sums, \slot
    add {inputs}, {stride}
    add {run}, 2 * {PANEL}
    dec {left}
.endm

    begin_run tmm0, tmm1, tmm4, 0
    begin_run tmm2, tmm3, tmm5, 1
    each_token load_totals
2:
    finish_run tmm0, tmm1, tmm4, 0
    jz 3f
    finish_run tmm2, tmm3, tmm5, 1
    jnz 2b
3:
    each_token store_totals
    vzeroupper

// This text may appear several times in one object file.
.irp name, each_token, load_totals, store_totals, scale_sums, begin_run, finish_run
    .purgem \name
.endr
