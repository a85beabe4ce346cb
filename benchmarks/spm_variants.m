function spm_variants(variant, file)
% Simulates three regions with SPM, fits them with SPM, and saves the fit: the source of the files in tests/data.
% variant is 'two_state', 'nonlinear' or 'stochastic'. SPM and octave_functions must be on Octave's path.
warning('off', 'all'); spm_get_defaults('cmdline', true); randn('seed', 1);
scans = 150; tr = 2; time = (0:16 * scans - 1)' * tr / 16;
U = struct('u', double([mod(time, 30) >= 14, mod(time + 7, 70) >= 40]), 'dt', tr / 16);
U.name = {'photic', 'attention'};
a = [1 1 0; 1 1 0; 0 1 1]; b = zeros(3, 3, 2); c = [1 0; 0 0; 0 1]; d = zeros(3, 3, 0);
options = struct('nograph', 1, 'two_state', strcmp(variant, 'two_state'), 'stochastic', strcmp(variant, 'stochastic'));
if strcmp(variant, 'nonlinear'), d = zeros(3, 3, 3); d(2, 1, 3) = 1; else, b(2, 1, 2) = 1; end
delays = [0.5; 1; 1];

[P, ~, x] = spm_dcm_fmri_priors(a, b, c, d, options);
P.A = P.A + [0.1 0.1 0; 0.25 -0.1 0; 0 0.15 0]; P.B = 0.3 * b; P.C = 0.6 * c; P.D = 1.5 * d;
M = struct('f', 'spm_fx_fmri', 'g', 'spm_gx_fmri', 'x', x, 'm', 2, 'n', numel(x), 'l', 3, 'ns', scans, ...
           'delays', delays, 'nsteps', 2, 'states', 1:3);
if strcmp(variant, 'nonlinear')
  y = spm_int_D(P, M, U);
elseif options.stochastic  % three more inputs carry the fluctuations
  P.C = [P.C, 0.25 * eye(3)]; P.B(:, :, 5) = 0; M.m = 5;
  y = spm_int(P, M, struct('u', [U.u, kron(randn(2 * scans, 3), ones(8, 1))], 'dt', U.dt));
else
  y = spm_int(P, M, U);
end

Y = struct('y', y + 0.1 * randn(size(y)), 'dt', tr, 'X0', ones(scans, 1));
Y.name = {'V1', 'V5', 'SPC'};
DCM = struct('a', a, 'b', b, 'c', c, 'd', d, 'U', U, 'Y', Y, 'delays', delays, 'options', options);
if options.stochastic, filter_with_a_handle(); end
began = cputime; DCM = spm_dcm_estimate(DCM); seconds = cputime - began;
DCM = rmfield(DCM, intersect(fieldnames(DCM), {'H1', 'K1', 'qU', 'qP', 'qH'}));
save('-v7', file, 'DCM', 'seconds');
end
