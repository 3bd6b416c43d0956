"""One model, fitted to a user's log: fitting, saving, predicting and following a student."""
