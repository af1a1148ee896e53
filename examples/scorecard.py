"""A bank builds a credit scorecard with a telco's columns, on made-up customers.

    python examples/scorecard.py

Three processes take part: the bank, the telco, and an arbiter that holds the key and no data.
"""

import numpy as np
import pandas as pd

import vfl


def customers(rows=1500):
    random = np.random.default_rng(0)
    bank = pd.DataFrame(
        {
            "id": np.arange(rows),
            "income": random.lognormal(10.5, 0.5, rows).round(-2),
            "age": random.integers(19, 75, rows),
        }
    )
    telco = pd.DataFrame(
        {
            "id": np.arange(rows),
            "late_bills": random.poisson(0.7, rows),
            "plan": random.choice(["contract", "family", "prepaid"], rows),
            "calls": random.poisson(80, rows),  # says nothing about the risk
        }
    )
    risk = -np.log(bank.income / 36_000) + ((bank.age - 50) / 25) ** 2 - 3
    risk += 0.8 * telco.late_bills + (telco.plan == "prepaid")
    bank["defaulted"] = np.where(random.random(rows) < 1 / (1 + np.exp(-risk)), "yes", "no")
    return bank, telco


bank, telco = customers()
model = vfl.HeteroLogistic(woe=True, bins=5, min_iv=0.05, validation_fraction=0.2)
# Weight of evidence shows the telco the default rate in each of its bins, so the bank must agree.
model.fit(
    active={"bank": bank},
    passive={"telco": telco},
    label="defaulted",
    settings={"bank": {"allow_woe": True}},
    verbose=False,
)

print(f"validation AUC: {model.summary().facts['validation auc']:.3f}")
for party in ("bank", "telco"):
    for name in ("information_values", "points"):
        table = pd.DataFrame(model.summary(party).tables[name])
        print(f"\n{name} at the {party}\n{table.round(2).to_string(index=False)}")

print("\nwhy the first three customers score as they do, in log-odds of default")
print(model.explain(active=bank[:3], passive=[telco]).round(2).to_string(index=False))
