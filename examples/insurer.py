"""An insurer prices motor cover with a carmaker's driving data, on made-up policies.

    python examples/insurer.py

One model predicts how often a policy claims, and another what a claim costs. Their product is the
pure premium: the expected cost of a year's cover.
"""

import numpy as np
import pandas as pd

import vfl


def policies(rows=3000):
    random = np.random.default_rng(0)
    insurer = pd.DataFrame(
        {
            "id": np.arange(rows),
            "driver_age": random.integers(18, 80, rows),
            "car_value": random.lognormal(9.8, 0.5, rows).round(-2),
            "years": random.uniform(0.25, 1, rows).round(2),  # for which the policy was in force
        }
    )
    carmaker = pd.DataFrame(
        {
            "id": np.arange(rows),
            "hard_brakes": random.poisson(3, rows),
            "motorway_share": random.beta(2, 2, rows).round(1),
        }
    )
    rate = 0.08 * np.exp(0.3 * carmaker.hard_brakes + 0.7 * (insurer.driver_age < 25))
    mean_cost = 12 * np.sqrt(insurer.car_value) * np.exp(carmaker.motorway_share)
    insurer["claims"] = random.poisson(rate * insurer.years)
    insurer["cost"] = random.gamma(3 * insurer.claims, mean_cost / 3).round()
    return insurer, carmaker


insurer, carmaker = policies()
past = insurer[:1500]
new = insurer[1500:]
features = ["id", "driver_age", "car_value"]
partners = {"carmaker": carmaker}
trees = {"trees": 5, "depth": 2, "learning_rate": 0.5, "min_child_weight": 10, "scheme": "lattice"}

# Frequency. As in XGBoost, an offset replaces the intercept, so it includes the average rate.
average_rate = past.claims.sum() / past.years.sum()
counts = past[[*features, "claims"]].assign(exposure=np.log(average_rate * past.years))
with vfl.SecureBoost(objective="poisson", **trees) as frequency:
    frequency.fit(active=counts, passive=partners, label="claims", offset="exposure", verbose=False)
    one_year = new[features].assign(exposure=np.log(average_rate))
    claims_a_year = frequency.predict(active=one_year, passive=partners).prediction

# The same by Poisson regression, whose coefficients say by what factor a column moves the rate.
# Its exact fit shows the partners more than trees do: across organisations, each sets allow_exact.
with vfl.HeteroLogistic(objective="poisson", loss="exact", arbiter=False) as glm:
    glm.fit(active=counts, passive=partners, label="claims", offset="exposure", verbose=False)
print("the carmaker's coefficients in the frequency GLM")
print(pd.DataFrame(glm.summary("carmaker").tables["coefficients"]).round(3).to_string(index=False))

# Severity. The carmaker learns which policies are in this job, and so which ones have claimed.
claimed = past[past.claims > 0]
costs = claimed[[*features, "claims"]].assign(mean_cost=claimed.cost / claimed.claims)
with vfl.SecureBoost(objective="gamma", **trees) as severity:
    severity.fit(active=costs, passive=partners, label="mean_cost", weight="claims", verbose=False)
    cost_a_claim = severity.predict(active=new[features], passive=partners).prediction

premium = claims_a_year * cost_a_claim
priced = new.assign(expected=premium * new.years, quarter=pd.qcut(premium, 4, labels=False) + 1)
totals = priced.groupby("quarter")[["years", "expected", "cost"]].sum()
print("\ncost of a year's cover on new policies, from the cheapest quarter to the dearest")
print(totals[["expected", "cost"]].div(totals.years, axis=0).round().to_string())
print(f"\nactual over expected: {priced.cost.sum() / priced.expected.sum():.2f}")
