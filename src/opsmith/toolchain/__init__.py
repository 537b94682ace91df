"""What derives from the declarations besides eager calls: plans, bundles and users' operators."""
