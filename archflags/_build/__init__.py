"""From a plan to the files that a build compiles, and the proofs after it links."""
