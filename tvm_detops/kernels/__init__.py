"""What is computed: stages, box arithmetic and the lowering of plans, as TIR. No instruction set appears here."""
