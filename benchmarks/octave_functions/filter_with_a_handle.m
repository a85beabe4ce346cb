function filter_with_a_handle()
% For a stochastic DCM, SPM names its observation function where generalised filtering under Octave needs a handle.
global filtering; filtering = @spm_LAP;
eval('function D = spm_LAP(D), global filtering; D.M(1).g = @spm_gx_fmri; D = filtering(D); end');
end
