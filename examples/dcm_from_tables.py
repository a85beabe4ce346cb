"""Compare two DCMs on one subject, starting from tables. The data are simulated: python examples/dcm_from_tables.py"""

import pandas as pd

import vbjax as vb

regions = ["V1", "V5", "SPC"]
models = {
    name: vb.dcm.DCM(regions, ["V1 <-> V5 <-> SPC"], drives={"photic": ["V1"]}, modulations={"attention": [changed]})
    for name, changed in {"forward": "V1 -> V5", "backward": "SPC -> V5"}.items()
}
events = pd.DataFrame({"onset": range(10, 470, 40), "duration": 20, "trial_type": ["attend", "passive"] * 6})
inputs = {"photic": ["attend", "passive"], "attention": ["attend"]}

# Replace these three lines with pd.read_csv of your own series.
truth = {"A": [[0, 0.1, 0], [0.3, 0, 0], [0, 0.3, 0]], "B": 0.3 * models["forward"].b, "C": 0.8 * models["forward"].c}
simulated = vb.simulate(models["forward"], truth, vb.dcm.design(regions, 240, 2.0, events, inputs=inputs), snr=1.5)
bold = pd.DataFrame(simulated.bold, columns=regions)

data = vb.dcm.prepare(bold, tr=2.0, events=events, inputs=inputs, high_pass=128)
study = vb.fit_many(models, {"sub-01": data})
best = study["sub-01", study.free_energy.loc["sub-01"].idxmax()]
print(data, study.free_energy, best.model, best.summary().round(3).to_string(), vb.diagnose(best), sep="\n\n")
