"""How much should firms learn from each other? Scored for a known firm, and for a new one."""

import bayeskit as bk

firms = bk.datasets.load("grunfeld")
formulas = {
    "pooled": "log(invest) ~ log(value) + log(capital)",
    "by firm": "log(invest) ~ log(value) + log(capital) + (1 | firm)",
    "by firm and year": "log(invest) ~ log(value) + log(capital) + (1 | firm) + (1 | year)",
}
known_firm = bk.compare(formulas, firms, seed=1)
print(f"Another year of a known firm\n\n{known_firm}\n")

new_firm = bk.compare(known_firm.fits, cv="logo", group="firm", seed=1)
print(f"A firm that was not in the data\n\n{new_firm}")
