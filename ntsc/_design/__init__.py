"""The experiment as `obs` describes it: arms, their controls, and what is held out."""
