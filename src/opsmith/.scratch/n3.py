from opsmith.bench.cases import listed_cases
CASES=[(p,{'a':{}}) for p in listed_cases('cuda') if not p.backward]
