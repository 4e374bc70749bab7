"""What joins each build system to the plan. The public modules beside this folder call it."""
