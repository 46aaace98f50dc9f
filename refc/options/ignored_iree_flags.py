"""Lists the flags of `iree-compile`, today's and older ones, that have no effect in refc."""

from refc.options.spellings import without_effect

_BY_PREFIX = {
    "": "compile-from= compile-mode= verify",
    "iree-": """
        config-add-tuner-attributes consteval-jit-debug consteval-jit-target-device=
        enable-fusion-with-reduction-ops execution-model= experimental-vscale-value=
        global-optimization-opt-level= gpu-test-target= linalgext-attention-softmax-max=
        link-bitcode= list-plugins load-plugin= metal-compile-to-metallib metal-target-platform=
        mlir-to-vm-bytecode-module mlir-to-vm-c-module native-bindings-support plugin=
        preprocessing-pass-pipeline= preprocessing-pdl-spec-filename=
        preprocessing-transform-spec-filename= print-plugin-info rocdl-enable-buffer-instructions
        spirv-index-bits= tflite-bindings-support
        util-hoist-into-globals-print-constexpr-dotgraph-to= util-zero-fill-elided-attrs
        webgpu-debug-symbols webgpu-keep-shader-modules
    """,
    "iree-codegen-": """
        add-tuner-attributes block-dynamic-dimensions-of-contractions
        check-ir-before-llvm-conversion debug-patched-func-ops-file-name=
        disable-matmul-pad-pipeline dump-tuning-specs-to= emit-pipeline-constraints
        enable-default-tuning-specs enable-vector-padding enable-vector-peeling
        enable-workgroup-specialization experimental-verify-pipeline-constraints
        gpu-native-math-precision linalg-max-constant-fold-elements=
        llvm-generic-ops-workgroup-size= llvm-mmt4d-l1-tile-size= llvm-mmt4d-vector-size=
        llvm-mmt4d-workgroup-tile-sizes= llvm-number-of-threads= llvm-vector-size-in-bytes=
        llvm-verbose-debug-info llvmcpu-enable-transform-dialect-jit
        llvmcpu-transform-dialect-debug-payload-tag= llvmcpu-transform-dialect-debug-transform-tag=
        llvmcpu-use-transform-dialect= log-swizzle-tile= mmt4d-use-intrinsics
        reorder-workgroups-strategy= test-notify-transform-strategy-application
        transform-dialect-library= tuning-spec-path=
    """,
    "iree-codegen-llvmgpu-": """
        enable-outer-reduction-tile-and-fuse enable-transform-dialect-jit igemm-pad-convolution
        matmul-c-matrix-threshold= test-tile-and-fuse-vectorize transform-dialect-debug-payload-tag=
        transform-dialect-debug-transform-tag= use-direct-convolution use-igemm use-mma-sync
        use-reduction-vector-distribution use-tile-and-fuse-convolution use-tile-and-fuse-matmul
        use-transform-dialect= use-vector-distribution vectorize-pipeline
    """,
    "iree-cuda-": """
        dump-ptx llvm-target-arch= target= target-features= use-ptxas use-ptxas-from=
        use-ptxas-params=
    """,
    "iree-dispatch-creation-": """
        block-matmul-producer-fusion data-tiling element-wise-fuse-multi-reduction
        enable-aggressive-fusion enable-aggressive-reshape-movement enable-early-trunc-fusion
        enable-fuse-horizontal-contractions enable-fuse-padding-into-linalg-consumer-ops
        enable-fuse-padding-into-linalg-producer-ops enable-split-reduction
        experimental-multi-use-encoding-fusion experimental-set-data-tiling-ops= fuse-multi-use
        opt-level= propagate-collapse-across-expands set-encoding-strategy= split-argmax-threshold=
        split-argmax-tile-size= split-matmul-reduction= split-reduction-low-parallelism
        topk-split-reduction=
    """,
    "iree-flow-": """
        break-dispatch= dispatch-generate-workload-region dispatch-linalg-on-tensors-tile-sizes=
        dispatch-use-transform-dialect= dump-dispatch-graph dump-dispatch-graph-output-file=
        enable-aggressive-fusion enable-conv-img2col-transform enable-conv-winograd-transform
        enable-data-tiling enable-detensoring enable-fuse-padding-into-consumer-ops
        enable-fuse-padding-into-linalg-consumer-ops enable-fuse-padding-into-linalg-producer-ops
        enable-gather-fusion enable-linalg-detensorize enable-multi-result-dispatches
        enable-pad-handling enable-padding-linalg-ops ensure-inplaceable-consumer
        experimental-replicate-globals-per-affinity export-benchmark-funcs
        form-dispatch-regions-collapse inline-constants-max-byte-length= linalg-ops-padding-size=
        mmt4d-target-options= normalize-input-indexing-map split-matmul-reduction=
        topk-split-reduction= trace-dispatch= trace-dispatch-tensors trace-dispatch-tensors2
        zero-fill-empty-tensors
    """,
    "iree-global-opt-": """
        data-tiling demote-contraction-inputs-operations= demote-contraction-inputs-type=
        enable-attention-v-transpose enable-early-materialization enable-qdq-to-integer-math
        enable-quantized-matmul-reassociation enable-sink-transpose-through-pad
        enable-sub-byte-quantized-storage enable-warn-on-uninitialized-values
        experimental-enable-edge-reshape-propagation propagate-transposes
        propagate-transposes-through-conv set-encoding-strategy= use-im2col-for-convs
    """,
    "iree-hal-": """
        benchmark-dispatch-repeat-count= cuda-disable-loop-nounroll-wa cuda-dump-ptx
        cuda-enable-legacy-sync cuda-llvm-target-arch= cuda-llvm-target-feature= cuda-use-ptxas
        cuda-use-ptxas-from= cuda-use-ptxas-params= default-device= dump-executable-benchmarks-to=
        dump-executable-binaries-to= dump-executable-configurations-to= executable-debug-level=
        executable-object-search-path= external-resources-mappable force-indirect-command-buffers
        indirect-command-buffers instrument-dispatches= link-executables list-target-backends
        local-host-device-backends= memoization preprocess-executables-with=
        substitute-executable-configuration= substitute-executable-configurations-from=
        substitute-executable-object= substitute-executable-objects-from=
        substitute-executable-source= substitute-executable-sources-from=
    """,
    "iree-hip-": """
        bc-dir= enable-ukernels= index-bits= legacy-sync llvm-global-isel llvm-slp-vec
        pass-plugin-path= target= target-features= waves-per-eu=
    """,
    "iree-llvm-": """
        debug-symbols embedded-linker-path= keep-linker-artifacts link-embedded link-static
        list-targets loop-interleaving loop-unrolling loop-vectorization sanitize= slp-vectorization
        system-linker-path= target-abi= target-float-abi=
        wasm-linker-path=
    """,
    "iree-llvmcpu-": """
        check-linalg-vectorization debug-patch-func-ops debug-symbols disable-arm-sme-tiling
        disable-distribution disable-vector-peeling distribution-size= embedded-linker-path=
        enable-hoist-padding enable-inner-tiled enable-llvm-ukernels= enable-pad-consumer-fusion
        enable-scalable-vectorization enable-triple-tiling-pipeline enable-ukernels=
        enable-vector-contract-custom-kernels experimental-vectorize-to-transfer-gather
        fail-on-large-vector fail-on-out-of-bounds-stack-allocation force-arm-streaming
        instrument-memory-accesses keep-linker-artifacts link-embedded link-static
        link-ukernel-bitcode list-targets loop-interleaving loop-unrolling loop-vectorization
        matmul-tile-bytes= matmul-tile-undercount-whole-matrix=
        max-allowed-number-of-native-vectors= mlir-opt-level= number-of-threads=
        reassociate-fp-reductions riscv-aggressive-distribution sanitize=
        skip-intermediate-roundings slp-vectorization stack-allocation-assumed-vscale=
        stack-allocation-limit= system-linker-path= target-abi=
        target-data-layout= target-float-abi= target-vector-width-in-bytes=
        use-decompose-softmax-fuse use-fast-min-max-ops vector-pproc-strategy= vscale-range=
        wasm-linker-path=
    """,
    "iree-llvmgpu-": """
        debug-patch-func-ops enable-shared-memory-reuse enable-small-float-emulation
        prefetch-num-stages= set-workgroup-distribution-along= shared-memory-limit=
        test-combine-layout-transformation test-distribute-to-workgroups-using-forall
        test-load-to-transpose-load use-direct-load
    """,
    "iree-opt-": """
        aggressively-propagate-transposes const-eval const-expr-hoisting
        const-expr-max-size-increase-threshold= data-tiling experimental-early-data-tiling
        generalize-matmul import-parameter-keys=
        import-parameter-maximum-size= import-parameters= numeric-precision-reduction
        outer-dim-concat splat-parameters= strip-assertions
    """,
    "iree-parameter-": """
        encoder-mode= encoder-output-file= encoder-output-scope=
        import= import-keys= import-maximum-size= splat=
    """,
    "iree-rocm-": """
        bc-dir= container-type= denormal-fp-math-f32= emit-debug-info enable-register-spill-warning
        enable-tensor-ukernels enable-ukernels= encoding-layout-resolver= link-bc llvm-global-isel
        llvm-slp-vec specialize-dispatches target= target-chip= target-features= use-spirv
        waves-per-eu=
    """,
    "iree-scheduling-": """
        dump-statistics-file= dump-statistics-format= initialization-mode= optimize-bindings
    """,
    "iree-stream-": """
        affinity-solver-max-iterations= annotate-input-affinities emulate-memset
        experimental-transfer-to-replicate-globals experimental-unify-encoding-for-globals
        partitioning-favor= resource-alias-mutable-bindings resource-max-allocation-size=
        resource-max-range= resource-memory-model= resource-min-offset-alignment=
    """,
    "iree-torch-": """
        allow-non-finites decompose-complex-ops emit-async-entry-points enable-shape-refinement
        externalize-transients use-strict-symbolic-shapes
    """,
    "iree-vm-": """
        bytecode-module-optimize bytecode-module-strip-debug-ops bytecode-module-strip-source-map
        bytecode-source-listing= c-module-optimize c-module-output-format= c-module-strip-debug-ops
        emit-polyglot-zip target-extension-f32 target-extension-f64 target-extension-i64
        target-optimize-for-stack-size target-truncate-unsupported-floats
        target-truncate-unsupported-integers
    """,
    "iree-vmvx-": """
        enable-microkernels enable-microkernels-decompose-linalg-generic
        enable-ukernels-decompose-linalg-generic skip-intermediate-roundings
    """,
    "iree-vulkan-": """
        dispatch-abi= experimental-indirect-bindings keep-shader-modules target= target-env=
        target-features= target-triple=
    """,
    "mlir-": """
        disable-threading elide-elementsattrs-if-larger= elide-resource-strings-if-larger=
        enable-debugger-hook output-format= pass-pipeline-crash-reproducer=
        pass-pipeline-local-reproducer pass-statistics pass-statistics-display= pretty-debuginfo
        print-always-use-aliases print-assume-verified print-elementsattrs-with-hex-if-larger=
        print-ir-after-change print-ir-module-scope print-ir-tree-dir= print-local-scope
        print-op-on-diagnostic print-skip-regions print-stacktrace-on-diagnostic
        print-unique-ssa-ids print-value-users timing-display= use-nameloc-as-prefix
    """,
}
IGNORED_COMPILE_FLAGS = {
    name: spelling
    for prefix, names in _BY_PREFIX.items()
    for name, spelling in without_effect(names, prefix).items()
}
